-- Runs commands, whatever the node's memory, and keeps their replies in a record. It returns them too, as RESP text.
-- ARGV: a key that never exists, the hash of records, a field, the protocol, and each command's length and arguments.
local out = {}

local function put(kind, text)
  out[#out + 1] = kind .. text .. '\r\n'
end

local function put_reply(reply)
  local kind = type(reply)
  if kind == 'string' then
    put('$', #reply .. '\r\n' .. reply)
  elseif kind == 'number' then
    put(':', string.format('%.0f', reply))
  elseif kind == 'nil' then
    put('_', '')
  elseif kind == 'boolean' then
    put(ARGV[4] == '2' and '$-1' or '#', ARGV[4] == '2' and '' or reply and 't' or 'f')
  elseif reply.ok or reply.err or reply.big_number then
    put(reply.ok and '+' or reply.err and '-' or '(', reply.ok or reply.err or reply.big_number)
  elseif reply.double then
    put(',', string.format('%.17g', reply.double))
  elseif reply.verbatim_string then
    local text = reply.verbatim_string.format .. ':' .. reply.verbatim_string.string
    put('=', #text .. '\r\n' .. text)
  elseif reply.map or reply.set then
    local header, size = #out + 1, 0
    out[header] = ''
    for key, value in pairs(reply.map or reply.set) do
      size = size + 1
      put_reply(key)
      if reply.map then put_reply(value) end
    end
    out[header] = (reply.map and '%' or '~') .. size .. '\r\n'
  else
    local size = table.maxn(reply)
    put('*', size)
    for index = 1, size do put_reply(reply[index]) end
  end
end

-- Once a script has written, it may go on whatever the memory. Deleting nothing counts.
redis.call('DEL', ARGV[1])
redis.setresp(tonumber(ARGV[4]))
local at, count = 5, 0
out[1] = ''
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  put_reply(redis.pcall(unpack(ARGV, at + 1, last)))
  at, count = last + 1, count + 1
end
out[1] = '*' .. count .. '\r\n'
local replies = table.concat(out)
redis.call('SELECT', 0)
redis.call('HSET', ARGV[2], ARGV[3], replies)
return replies
