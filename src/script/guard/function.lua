-- Runs one function of a library as a script.
local guarded, wanted, library = ...
local found

function guarded.register_function(name, callback)
  if type(name) == 'table' then
    for field, value in pairs(name) do
      if string.lower(field) == 'function_name' then name = value end
      if string.lower(field) == 'callback' then callback = value end
    end
  end
  if string.lower(name) == wanted then found = callback end
end

library()
return (found(KEYS, ARGV))
