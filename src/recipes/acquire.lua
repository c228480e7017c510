-- LOCK.ACQUIRE. KEYS: the lock, and the node's last fence. ARGV: the token, and the time to live in ms.
local holder = redis.pcall('GET', KEYS[1])
if type(holder) == 'table' then
  return holder
elseif holder and holder ~= ARGV[1] then
  return nil
end
-- A script is not rolled back, so what the node's user may not be allowed comes before the write, or cannot fail.
local time = redis.call('TIME')
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])

-- One counter serves all databases, unless the user is kept to its own. A script's SELECT does not outlast it.
redis.pcall('SELECT', '0')
-- The counter covers a clock that steps back, and the clock covers a counter that was flushed or never saved.
local fence = math.max((tonumber(redis.pcall('GET', KEYS[2])) or 0) + 1, time[1] * 1e6 + time[2])
-- Lua's tostring would keep only 14 of its 16 digits.
redis.call('SET', KEYS[2], string.format('%.0f', fence))
return {ARGV[1], fence}
