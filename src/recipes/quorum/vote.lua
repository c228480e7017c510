-- A node's vote on a quorum lock. KEYS: the node's hash of such locks.
-- ARGV: the ring, the process, the lock, the ballot, the token; then 'prepare' and whether to promise even if another
-- token holds the lock, or 'accept', the term and the time to live in ms.
-- A lock's field has its promise, its ballot, its expiry in ms and its token, which is empty once it is released.
local call, key, lock, ballot, token = redis.call, KEYS[1], ARGV[3], tonumber(ARGV[4]), ARGV[5]
local ENTRY, LINGER = '^(%d+) (%d+) (%d+) (.*)$', 60000

local sealed, term, ring, process, floor, entry =
  unpack(call('HMGET', key, 'sealed', 'term', 'ring', 'process', 'floor', lock))
if not term or sealed ~= term or ring ~= ARGV[1] or process ~= ARGV[2] then
  return {}
end
local time = call('TIME')
local now = time[1] * 1e3 + math.floor(time[2] / 1e3)
local promise, accepted, expiry, holder = string.match(entry or '0 0 0 ', ENTRY)
promise, accepted, expiry = math.max(tonumber(promise), tonumber(floor)), tonumber(accepted), tonumber(expiry)
if expiry < now then
  expiry, holder = now, ''
end

local agrees
if ARGV[6] == 'prepare' then
  -- Those who wait for a lock get no promise, which would keep its holder from extending or releasing it.
  agrees = ballot > promise and (holder == '' or holder == token or ARGV[7] == '1')
else
  agrees = ballot >= promise and ARGV[7] == term
  if agrees then
    accepted, expiry, holder = ballot, now + ARGV[8], token
  end
end

if agrees then
  -- After its first write a script may pass maxmemory, so a full node takes no new lock but lets go of those it has.
  if entry then
    call('HDEL', key, '')
  end
  call('HSET', key, lock, string.format('%.0f %.0f %.0f ', ballot, accepted, expiry) .. holder)
end
-- A lock that is over lingers, to outvote a node that missed its end. Its promise then lives on in the floor.
if agrees and ARGV[6] == 'prepare' then
  local sample = call('HRANDFIELD', key, 3, 'WITHVALUES')
  for index = 1, #sample, 2 do
    local promised, _, ended = string.match(sample[index + 1], ENTRY)
    if string.find(sample[index], '^%d') and ended + LINGER < now then
      floor = math.max(tonumber(floor), tonumber(promised))
      call('HSET', key, 'floor', string.format('%.0f', floor))
      call('HDEL', key, sample[index])
    end
  end
end
return {agrees and 1 or 0, term, promise, accepted, expiry - now, holder}
