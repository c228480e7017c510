-- Keeps scripts in one hash of database 0, so that any proxy can find one by its digest.
-- ARGV: the hash, what to do, and its arguments.
local hash, action = ARGV[1], ARGV[2]
redis.call('SELECT', 0)

if action == 'get' then
  return redis.call('HGET', hash, ARGV[3])
elseif action == 'exists' then
  local found = {}
  for index = 3, #ARGV do
    found[index - 2] = redis.call('HEXISTS', hash, string.lower(ARGV[index]))
  end
  return found
elseif action == 'clear' then
  return redis.call('UNLINK', hash)
end

-- What is left is to put a field, and then to drop others at random until all fit.
local field, value, limit = ARGV[3], ARGV[4], tonumber(ARGV[5])
local OVERHEAD = 100

local function drop(name)
  local length = redis.call('HSTRLEN', hash, name)
  return redis.call('HINCRBY', hash, 'size', 0 - redis.call('HDEL', hash, name) * (length + OVERHEAD))
end

if action == 'script' and (redis.call('HEXISTS', hash, field) == 1 or not loadstring((value:gsub('^#!', '--')))) then
  return
end
local size = drop(field) + #value + OVERHEAD
while size > limit and redis.call('HLEN', hash) > 1 do
  local victim = redis.call('HRANDFIELD', hash)
  if victim ~= 'size' then
    size = drop(victim) + #value + OVERHEAD
  end
end
redis.call('HSET', hash, field, value, 'size', size)
