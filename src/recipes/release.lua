-- LOCK.RELEASE. KEYS: the lock. ARGV: the token.
local holder = redis.pcall('GET', KEYS[1])
if type(holder) == 'table' then
  return holder
end
return holder == ARGV[1] and redis.call('DEL', KEYS[1]) or 0
