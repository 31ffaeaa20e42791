#!lua flags=allow-oom
-- Publishes a tenant's events. Gives the ids of those that were left for the outbox.

local tenant, keep_ms, acknowledges = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local out, left = key(tenant, 'out'), {}

redis.call('XLEN', out) -- A key of the wrong type fails here, before anything is acknowledged.
for first = 4, #ARGV, #EVENT do
  -- An entry that is gone was erased, or was ended by a call whose reply got lost.
  if acknowledges and not remove(tenant, ARGV[first + 6]) then
    left[#left + 1] = ARGV[first]
  else
    add_event(out, first)
  end
end
trim(out, keep_ms)
return left
