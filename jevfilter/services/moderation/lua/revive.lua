#!lua flags=allow-oom
-- Submits a dead letter again.

local tenant, position = ARGV[1], ARGV[2]
local found = redis.call('XRANGE', key(tenant, 'dead'), position, position)[1]

if not found then return 0 end
redis.call('XADD', key(tenant, 'in'), '*', unpack(found[2], 7))
return redis.call('XDEL', key(tenant, 'dead'), position)
