-- A node's part in beginning a new term of the quorum locks. KEYS: the node's hash of them. ARGV: the new term, a step
-- and that step's arguments. It answers nil if another recovery has come between, or the node has lost the hash.
local call, key, term, step = redis.call, KEYS[1], ARGV[1], ARGV[2]
local ENTRY = '^(%d+) (%d+) (%d+) (.*)$'

local sealed, present, floor = unpack(call('HMGET', key, 'sealed', 'term', 'floor'))
-- After its first write a script may pass maxmemory.
call('HDEL', key, '')
if step == 'seal' then
  return (sealed or '0') == ARGV[3] and (present or '0') == ARGV[4] and call('HSET', key, 'sealed', term)
elseif sealed ~= term then
  return nil
end
local time = call('TIME')
local now = time[1] * 1e3 + math.floor(time[2] / 1e3)

if step == 'read' then
  local page, locks = call('HSCAN', key, ARGV[3], 'COUNT', 500), {}
  floor = tonumber(floor or 0)
  for index = 1, #page[2], 2 do
    if string.find(page[2][index], '^%d') then
      local promise, ballot, expiry, token = string.match(page[2][index + 1], ENTRY)
      floor = math.max(floor, tonumber(promise))
      locks[#locks + 1] = {page[2][index], ballot, expiry - now, token}
    end
  end
  return {page[1], floor, locks}
elseif step == 'write' then
  for index = 3, #ARGV, 4 do
    local lock, ballot, left, token = unpack(ARGV, index, index + 3)
    local _, accepted = string.match(call('HGET', key, lock) or '0 0 0 ', ENTRY)
    if tonumber(accepted) < tonumber(ballot) then
      call('HSET', key, lock, string.format('%s %s %.0f ', ballot, ballot, math.max(now + left, 0)) .. token)
    end
  end
  return 1
end
return call('HSET', key, 'term', term, 'ring', ARGV[3], 'process', ARGV[4], 'members', ARGV[5], 'floor', ARGV[6])
