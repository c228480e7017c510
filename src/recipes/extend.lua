-- LOCK.EXTEND. KEYS: the lock. ARGV: the token, and the new time to live in ms.
local holder = redis.pcall('GET', KEYS[1])
if type(holder) == 'table' then
  return holder
end
return holder == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0
