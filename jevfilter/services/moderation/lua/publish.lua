#!lua flags=allow-oom
-- Publishes a tenant's events. Gives the last position, and the places of those left for the outbox.

local tenant, keep_ms, max_bytes = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local acknowledges = ARGV[4] == '1'
local out, left, count = key(tenant, 'out'), {}, 0

-- A key of the wrong type fails here, before anything is acknowledged.
local last = (first_of('XREVRANGE', out, '+', '-') or {'0-0'})[1]
for first = 5, #ARGV, VALUES do
  -- An entry that is gone was erased, or was ended by a call whose reply got lost.
  if acknowledges and not remove(tenant, ARGV[first + 6]) then
    left[#left + 1] = (first - 5) / VALUES
  else
    last, count = add_event(out, first), count + 1
  end
end

-- A reader that is behind the one entry of `trimmed` has missed events.
if trim(out, keep_ms, max_bytes, count) then
  local edge, oldest = last, first_of('XRANGE', out, '-', '+')
  if oldest then
    local ms, number = string.match(oldest[1], '(%d+)-(%d+)')
    edge = number == '0' and string.format('%d-999999', ms - 1) or ms .. '-' .. (number - 1)
  end
  redis.call('DEL', key(tenant, 'trimmed'))
  redis.call('XADD', key(tenant, 'trimmed'), edge, 'v', VERSION)
end
return {last, left}
