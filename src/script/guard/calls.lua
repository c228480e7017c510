-- Stands in for redis.call and redis.pcall, and stops the script before a call that leaves its token.
--
-- The chunk is joined into one line, so that the script's own lines keep their numbers. It is given:
--   simple     the commands whose keys are their first argument (1), their first two (3) or all (5); add 1 for a write
--   catalogue  the rules of all commands, as text
--   alarm      the error that tells the proxy that the guard has tripped
--   seen       if it is only to observe, a list for the keys. Its first item becomes 0 if the script can touch any key
--
-- The proxy appends two patterns to ARGV. The last is quick, and matches most keys that are inside the token and no
-- others. The one before it is a list: a key is inside if the first of those that it matches is marked with a plus.
-- luacheck: globals ARGV
local simple, catalogue, alarm, seen = ...
local real, find, type, last = redis.pcall, string.find, type, #ARGV
local patterns, quick, wrote, tripped = ARGV[last - 1], ARGV[last], false, false
ARGV[last], ARGV[last - 1] = nil, nil

local function trip()
  if seen then
    seen[1] = 0
    return ''
  end
  simple, tripped = {}, tripped or alarm .. (wrote and ' late' or ' early')
  error(tripped, 0)
end

-- Checks any command. Its helpers are made inside it, since most runs of a script never come here.
local function check_all(...)
  -- With `is_start`, it checks every key that starts in this way.
  local function check(key, is_start)
    if type(key) ~= 'string' then
      -- The node refuses a call with any other kind of argument.
      if type(key) ~= 'number' then return end
      key = string.format('%.17g', key)
    end
    if seen then
      seen[math.min(#seen + 1, 64)] = string.sub(key, 1, 256)
      return
    end
    for mark, pattern in string.gmatch(patterns, '(%Z)(%Z+)') do
      if is_start and mark == '-' then break end
      if find(key, pattern) and not (is_start and find(pattern, '%$$')) then
        if mark == '+' then return end
        break
      end
    end
    trip()
  end

  local function rules_of(name)
    local _, found = find(catalogue, ' ' .. string.lower(name) .. '=', 1, true)
    return found and string.match(catalogue, '^%S*', found + 1) or trip()
  end

  local args, size = {...}, select('#', ...)
  if tripped then trip() end
  if type(args[1]) ~= 'string' then return end
  local rules = rules_of(args[1])
  if rules == '|' then
    rules = rules_of(args[1] .. '|' .. tostring(args[2]))
  end
  for kind, first, bound, step in string.gmatch(rules, '(%u)(%d+),(%-?%d+),(%d+)') do
    first, bound, step = first + 1, bound + 1, step + 0
    if kind == 'C' then
      bound = math.max(0, first + ((tonumber(args[bound]) or 0) - 1) * step)
    elseif bound < 1 then
      bound = size + bound
    end
    for index = first, math.min(size, bound), step do
      if kind == 'R' or kind == 'C' then
        check(args[index])
      elseif kind == 'P' then
        check(string.match(tostring(args[index]), '^[^*?[\\]*'), true)
      elseif type(args[index]) == 'string' then
        local word = string.lower(string.sub(args[index], 1, 7))
        if kind == 'X' and word == 'streams' then
          for key = index + 1, (index + size) / 2 do check(args[key]) end
        elseif kind == 'S' and find(word, '^store') then
          check(args[index + 1])
        elseif kind == 'D' and find(word, '^db') then
          trip()
        end
      end
    end
  end
  wrote = wrote or find(rules, '^w')
end

local function guard(raises)
  return function(...)
    local command, key, second, third = ...
    local kind = simple[command]
    if kind and type(key) == 'string' and find(key, quick)
      and (kind < 3 or not second or (kind < 5 or not third) and type(second) == 'string' and find(second, quick))
    then
      wrote = wrote or kind % 2 == 0
    else
      check_all(...)
    end
    local reply = real(...)
    if raises and reply and type(reply) == 'table' and reply.err then
      if not redis.REDIS_VERSION_NUM then error(reply.err, 2) end
      -- Redis blames the line that raises an error, which is this one. The metatable puts the caller's in its place.
      local line = tonumber(string.match(select(2, pcall(error, '', 3)), ':(%d+): $'))
      error(setmetatable(reply, {__newindex = function(_, field, value)
        rawset(reply, field, field == 'line' and line or value)
      end}))
    end
    return reply
  end
end

return setmetatable({call = guard(true), pcall = guard(false)}, {__index = redis}), function(...)
  if tripped then trip() end
  return ...
end
