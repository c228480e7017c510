-- Makes a fresh Lua into Redis's: takes away what reaches outside, and makes what is left read-only.
--
-- One Lua runs one script after another, so nothing that a script can reach may be left changed by it. Nothing may
-- depend on an address, a clock or the collector either, because recovery runs a script again and expects the same.
local native, libraries = ...
local caught, compile, next_match = native.caught, native.compile, libraries.string.next_match
local error, next, pcall, rawget, rawset, select = error, next, pcall, rawget, rawset, select
local setfenv, setmetatable, tonumber, tostring, type = setfenv, setmetatable, tonumber, tostring, type
local unpack, xpcall, collectgarbage = unpack, xpcall, collectgarbage
local find, format, lower, resume = string.find, string.format, string.lower, coroutine.resume
local concat, insert, remove, sort = table.concat, table.insert, table.remove, table.sort

-- Lua's own loops over indexes run in C, where nothing can interrupt them, and can overflow.
local MAX_INDEX = 2 ^ 25
local MAX_PLAIN_SORT = 1000
local READ_ONLY = 'Attempt to modify a readonly table'

local globals = {}
for name, value in next, _G do
  globals[name] = value
end
for _, name in next, {'dofile', 'loadfile', 'newproxy', 'print', 'setfenv'} do
  globals[name] = nil
end
libraries.string.next_match = nil
for name, library in next, libraries do
  globals[name] = globals[name] or {}
  for field, value in next, library do
    globals[name][field] = value
  end
end

-- What belongs to the script that is running.
local names, named, ticks, tainted
-- The tables that the empty, read-only ones stand for.
local contents = {}

local function expect(kind, name, position, value)
  if type(value) ~= kind and not (kind == 'string' and type(value) == 'number') then
    error(format("bad argument #%d to '%s' (%s expected, got %s)", position, name, kind, type(value)), 3)
  end
end

-- Errors

local function after_pcall(ok, ...)
  if ok then return true, ... end
  local raised = caught((...))
  local text = type(raised) == 'table' and raised.err
  return false, (type(text) == 'string' or type(text) == 'number') and text or raised
end

local function after_catch(ok, ...)
  if ok then return true, ... end
  return false, caught((...))
end

function globals.pcall(...)
  return after_pcall(pcall(...))
end

function globals.xpcall(body, handler)
  return after_catch(xpcall(body, function(raised) return handler(caught(raised)) end))
end

function globals.coroutine.resume(thread, ...)
  if type(thread) ~= 'thread' then error("bad argument #1 to 'resume' (coroutine expected)", 2) end
  return after_catch(resume(thread, ...))
end

-- Code, from text only

function globals.loadstring(text, name)
  expect('string', 'loadstring', 1, text)
  return compile(text, name or text)
end

function globals.load(read, name)
  expect('function', 'load', 1, read)
  local pieces = {}
  while true do
    local ok, piece = after_catch(pcall(read))
    if not ok then return nil, piece end
    if piece == nil or piece == '' then return compile(concat(pieces), name or '=(load)') end
    if type(piece) ~= 'string' and type(piece) ~= 'number' then return nil, 'reader function must return a string' end
    pieces[#pieces + 1] = piece
  end
end

-- Tables

function globals.unpack(list, first, last)
  expect('table', 'unpack', 1, list)
  local low, high = tonumber(first) or 1, tonumber(last) or #list
  if not (low > -2 ^ 30 and low < 2 ^ 30 and high > -2 ^ 30 and high < 2 ^ 30) then
    if low > high then return end
    error('too many results to unpack', 2)
  end
  if high - low >= 7999 then error('too many results to unpack', 2) end
  if last ~= nil then return unpack(list, first, last) elseif first ~= nil then return unpack(list, first) end
  return unpack(list)
end

local function expect_near(list, position)
  if not (#list < MAX_INDEX and position > -MAX_INDEX and position < 2 ^ 31) then error('position out of bounds', 3) end
end

function globals.table.insert(list, ...)
  expect('table', 'insert', 1, list)
  if contents[list] then error(READ_ONLY, 0) end
  local count = select('#', ...)
  if count == 2 then
    expect_near(list, tonumber((...)) or 1)
  elseif count ~= 1 then
    error("wrong number of arguments to 'insert'", 2)
  end
  insert(list, ...)
end

function globals.table.remove(list, position)
  expect('table', 'remove', 1, list)
  expect_near(list, 1)
  return remove(list, position)
end

local function ascending(left, right)
  return left < right
end

function globals.table.sort(list, before)
  expect('table', 'sort', 1, list)
  if before ~= nil then
    expect('function', 'sort', 2, before)
    sort(list, function(left, right) return before(left, right) end)
  else
    sort(list, #list > MAX_PLAIN_SORT and ascending or nil)
  end
end

function globals.table.foreach(list, visit)
  for key, value in next, list do
    local result = visit(key, value)
    if result ~= nil then return result end
  end
end

function globals.table.foreachi(list, visit)
  for index = 1, #list do
    local result = visit(index, rawget(list, index))
    if result ~= nil then return result end
  end
end

function globals.rawget(table, key)
  expect('table', 'rawget', 1, table)
  return rawget(contents[table] or table, key)
end

function globals.rawset(table, key, value)
  expect('table', 'rawset', 1, table)
  if contents[table] then error(READ_ONLY, 0) end
  return rawset(table, key, value)
end

-- Strings

function globals.string.gmatch(subject, pattern)
  expect('string', 'gmatch', 1, subject)
  expect('string', 'gmatch', 2, pattern)
  local start = 0
  local function advance(after, ...)
    start = after
    return ...
  end
  return function() return advance(next_match(subject, pattern, start)) end
end
globals.string.gfind = globals.string.gmatch

local function replacement(source, ...)
  if type(source) == 'table' then return source[(...)] end
  return (source(...))
end

-- Addresses, clocks and the collector

function globals.tostring(...)
  if select('#', ...) == 0 then error("bad argument #1 to 'tostring' (value expected)", 2) end
  local value = ...
  local text, kind = tostring(value), type(value)
  if kind ~= 'table' and kind ~= 'function' and kind ~= 'thread' then return text end
  if type(text) ~= 'string' or not find(text, '^%l+: 0x%x+$') then return text end
  names = names or setmetatable({}, {__mode = 'k'})
  if not names[value] then
    named = named + 1
    names[value] = format('%s: 0x%012x', kind, named * 16)
  end
  return names[value]
end

globals.os = {
  clock = function()
    ticks = ticks + 1
    return ticks / 1e6
  end,
}

function globals.collectgarbage(option)
  if option == nil or option == 'collect' or option == 'step' then collectgarbage() end
  return option == 'step' or 0
end

function globals.gcinfo()
  return 0
end

-- Functions

local wanted, registered

function globals.redis.register_function(name, callback)
  if not wanted then error({err = 'ERR redis.register_function can only be called on FUNCTION LOAD command'}) end
  if type(name) == 'table' then
    for field, value in next, name do
      if lower(field) == 'function_name' then name = value end
      if lower(field) == 'callback' then callback = value end
    end
  end
  if lower(name) == wanted then registered = callback end
end

-- Read-only tables

local function refuse()
  error(READ_ONLY, 2)
end

local function read_only(content, face, shown)
  contents[face] = content
  return setmetatable(face, {__index = content, __newindex = refuse, __metatable = shown or false})
end

local no_metatable = read_only({}, {})
for name, value in next, globals do
  if type(value) == 'table' and value ~= _G then globals[name] = read_only(value, {}, no_metatable) end
end
globals.server = globals.redis

local strings = getmetatable('')
strings.__index, strings.__metatable = globals.string, read_only({__index = globals.string}, {}, no_metatable)

setmetatable(globals, {
  __index = function(_, name)
    -- It can change this Lua for good, so the script that gets it is the last to run here.
    if name == 'setfenv' then
      tainted = true
      return setfenv
    end
    if type(name) ~= 'string' and type(name) ~= 'number' then name = type(name) end
    error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
  end,
})

local face = _G
for name in next, face do
  face[name] = nil
end
read_only(globals, face, no_metatable)

-- Returns whether this Lua can run another script, whether this one ended well, and its result.
local function run(chunk, name, keys, args)
  names, named, ticks, registered = nil, 0, 0, nil
  wanted = name and lower(name)
  globals.KEYS, globals.ARGV = not name and keys or nil, not name and args or nil
  local ok, result = xpcall(chunk, native.describe)
  if ok and name then
    wanted = nil
    ok, result = xpcall(function() return registered(keys, args) end, native.describe)
  end
  return not tainted, ok, result
end

return run, function(...) return pcall(replacement, ...) end
