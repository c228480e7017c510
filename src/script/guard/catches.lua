-- Stands in for pcall, xpcall and coroutine, so that a script cannot catch the guard's error.
local unless_tripped = ...

local function guard(catch)
  return function(...) return unless_tripped(catch(...)) end
end

return guard(pcall), guard(xpcall), setmetatable({resume = guard(coroutine.resume)}, {__index = coroutine})
