-- LIMIT.HIT and LIMIT.PEEK: a sliding-window log, with one member for each unit of cost, scored in Unix seconds.
-- KEYS: the log. ARGV: max, window in ms, cost, 'hit' or 'penalize' or 'peek', and a name that no other hit has.
local call, key, mode = redis.call, KEYS[1], ARGV[4]
local max, window, cost = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local count = redis.pcall('ZCARD', key)
if type(count) == 'table' then
  return count
end

-- Times are whole microseconds, which a double holds exactly. A hit at or before the horizon has left the window.
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local horizon = now - window * 1e3

-- After its first write a script may pass maxmemory, so for a new log that write has to be a ZADD.
if count > 0 then
  if mode == 'peek' then
    count = count - call('ZCOUNT', key, '-inf', horizon / 1e6)
  else
    count = count - call('ZREMRANGEBYSCORE', key, '-inf', horizon / 1e6)
  end
end

local allowed = count + cost <= max
if mode == 'penalize' or (allowed and mode == 'hit') then
  -- A script is not rolled back, so each command that the node's user may lack is tried before the hit is recorded.
  if count == 0 then
    call('ZADD', key, 'XX', '0', '')
  elseif not allowed then
    call('ZRANGE', key, '1', '0')
    call('ZREMRANGEBYRANK', key, '1', '0')
  end
  call('PEXPIRE', key, ARGV[2])
  call('ZADD', key, now / 1e6, ARGV[5])
  -- Batches keep within what unpack can put on Lua's stack.
  for first = 2, cost, 1000 do
    local batch, score = {}, string.format('%.6f', now / 1e6)
    for unit = first, math.min(first + 999, cost) do
      batch[#batch + 1] = score
      batch[#batch + 1] = string.format('%s:%d', ARGV[5], unit)
    end
    call('ZADD', key, unpack(batch))
  end
  call('PEXPIRE', key, ARGV[2])
  count = count + cost
  if allowed then
    return {1, max - count, 0, window}
  end
  -- No decision depends on more than the newest max hits.
  call('ZREMRANGEBYRANK', key, '0', -max - 1)
end

-- The milliseconds, rounded up, until the nth newest hit leaves the window.
local function until_gone(nth)
  local rank = string.format('%d', -nth)
  local score = tonumber(call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
  -- Another writer's score may lie between two microseconds, or be infinite.
  local at = math.floor(score * 1e6 + 0.5)
  if at / 1e6 < score then
    at = at + 1
  end
  return math.min(math.ceil((at - horizon) / 1e3), 2 ^ 53)
end

return {
  allowed and 1 or 0,
  math.max(max - count, 0),
  allowed and 0 or until_gone(max - cost + 1),
  count > 0 and until_gone(1) or 0,
}
