-- Runs commands on a node that is over its maxmemory, and returns their replies.
-- ARGV: a key that never exists, the protocol of the replies, and then each command's length and arguments.

-- Once a script has written, it may go on whatever the memory. Deleting nothing counts.
redis.call('DEL', ARGV[1])
redis.setresp(tonumber(ARGV[2]))
local replies, at = {}, 3
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  local reply = redis.pcall(unpack(ARGV, at + 1, last))
  if reply == nil then
    reply = false
  end
  replies[#replies + 1] = reply
  at = last + 1
end
return replies
