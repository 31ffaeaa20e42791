#!lua flags=allow-oom
-- Signs a worker off, and gives the number that remain. The last one clears up.

local worker, pool = ARGV[1], ARGV[2]

redis.call('ZREM', leases, worker)
redis.call('HDEL', workers, worker)
redis.call('DEL', pool .. ':wake', pool .. ':sweep') -- Both are made again as needed.
local left = #live_cards()
if left == 0 then redis.call('DEL', leases, workers, base .. ':refused') end
return left
