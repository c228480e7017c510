-- CL.THROTTLE: the generic cell rate algorithm. As in redis-cell, the key holds the Unix time in nanoseconds at which
-- the whole burst is available again.
-- KEYS: the state. ARGV: the burst's size, the nanoseconds that one unit takes to come back, and the quantity.
local limit, interval, quantity = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local state = redis.pcall('GET', KEYS[1])
if type(state) == 'table' then
  return state
elseif state and (#state ~= 19 or string.find(state, '%D')) then
  return {err = 'WRONGTYPE the key holds a string that CL.THROTTLE did not write'}
end

-- Such a time is too large for a double to hold exactly, so only its distance from now is ever one number.
local time = redis.call('TIME')
local seconds, nanoseconds = tonumber(time[1]), time[2] * 1e3
local debt = 0
if state then
  debt = math.max((string.sub(state, 1, 10) - seconds) * 1e9 + (string.sub(state, 11) - nanoseconds), 0)
end

local capacity, limited, retry_after = limit * interval, 0, -1
local excess = debt + quantity * interval - capacity
if excess > 0 then
  limited, retry_after = 1, math.ceil(excess / 1e9)
elseif quantity > 0 then
  debt = debt + quantity * interval
  local fraction = math.fmod(debt, 1e9)
  seconds, nanoseconds = seconds + (debt - fraction) / 1e9, nanoseconds + fraction
  if nanoseconds >= 1e9 then
    seconds, nanoseconds = seconds + 1, nanoseconds - 1e9
  end
  state = string.format('%.0f%09d', seconds, nanoseconds)
  redis.call('SET', KEYS[1], state, 'PX', string.format('%.0f', math.ceil(debt / 1e6)))
end

return {limited, limit, math.max(math.floor((capacity - debt) / interval), 0), retry_after, math.ceil(debt / 1e9)}
