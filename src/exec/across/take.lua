-- Takes a value out of a key and into the journal, in one step.
-- Returns {value, pttl}, or 0 if there is nothing to take, or 1 if the destination is in the way.
local source, journal = KEYS[1], KEYS[2]
local id, place, route, member = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local obstructed, limit = ARGV[5] == '1', tonumber(ARGV[6])

local kind = redis.call('TYPE', source).ok
if kind == 'none' then
  return 0
end
if place ~= 'key' and (obstructed or kind ~= (place == 'member' and 'set' or 'list')) then
  return redis.error_reply('WRONGTYPE Operation against a key holding the wrong kind of value')
end
if obstructed then
  return 1
end

local ttl = string.format('%.0f', redis.call('PTTL', source))
local value = member
if place == 'key' then
  value = redis.call('DUMP', source)
  if #value > limit then
    return redis.error_reply('CROSSSLOT the keys are on several nodes, and the value is too large to move')
  end
  redis.call('UNLINK', source)
elseif place ~= 'member' then
  value = redis.call(place == 'left' and 'LPOP' or 'RPOP', source)
elseif redis.call('SREM', source, member) == 0 then
  return 0
end

local function bulk(text)
  return '$' .. #text .. '\r\n' .. text .. '\r\n'
end
redis.call('HSET', journal, id, route .. bulk(value) .. bulk(ttl))
return { value, ttl }
