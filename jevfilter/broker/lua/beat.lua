#!lua flags=allow-oom
-- Renews a worker's lease and claims, and says of each claim whether it still holds.
-- Given a pool, it also requeues what other workers have dropped there.

local SWEEP_MS, TENANTS_AT_ONCE, ITEMS_AT_ONCE = 400, 100, 500

local worker, lease_ms, info, pool = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

redis.call('ZADD', leases, now + lease_ms, worker)
redis.call('HSET', workers, worker, info)
for _, dead in ipairs(redis.call('ZRANGE', leases, '-inf', now, 'BYSCORE')) do
  redis.call('ZREM', leases, dead)
  redis.call('HDEL', workers, dead)
end
for _, key in ipairs({leases, workers, base .. ':refused'}) do keep(key, lease_ms + LINGER) end
redis.call('XTRIM', base .. ':aside', 'MINID', now - SET_ASIDE_MS)

local holds = {}
for i = 5, #ARGV, 2 do
  local stream, entry = ARGV[i], ARGV[i + 1]
  -- XCLAIM would take it from anybody, and without JUSTID would count a delivery.
  local claimed = pending(stream, entry, entry, 1, worker)[1]
    and redis.call('XCLAIM', stream, GROUP, worker, 0, entry, 'JUSTID')[1]
  holds[#holds + 1] = claimed and 1 or 0
end

local function sweep(lane, tenant)
  local stream = lane .. ':in:' .. tenant
  local waiting = redis.call('XLEN', stream)
  if waiting == 0 then freed[stream] = 0 end
  for _, row in ipairs(in_group('XINFO', 'CONSUMERS', stream, GROUP) or {}) do
    local consumer = fields(row)
    waiting = waiting - consumer.pending
    if consumer.name ~= RETURNED then
      -- A live worker's idle claim is one whose delivery never reached it. That is no death.
      local died = not is_alive(consumer.name)
      local idle = died and 0 or lease_ms
      if consumer.pending > 0 then
        local claims = pending(stream, 'IDLE', idle, '-', '+', ITEMS_AT_ONCE, consumer.name)
        for _, claim in ipairs(claims) do
          hand_back(stream, claim[1], claim[4] + (died and 1 or 0))
        end
      elseif died then
        redis.call('XGROUP', 'DELCONSUMER', stream, GROUP, consumer.name)
      end
    end
  end
  if waiting > 0 then join_ring(lane, tenant) end
end

-- The workers share one sweep, which goes on from where the last left off.
local state = pool .. ':sweep'
if pool ~= '' and math.abs(now - (redis.call('HGET', state, 'at') or 0)) >= SWEEP_MS then
  for _, name in ipairs(LANES) do
    local lane, cursor = pool .. ':' .. name, redis.call('HGET', state, name) or 0
    local page = redis.call('HSCAN', lane .. ':bytes', cursor, 'COUNT', TENANTS_AT_ONCE)
    for tenant in pairs(fields(page[2])) do
      if tenant ~= TOTAL then sweep(lane, tenant) end
    end
    redis.call('HSET', state, name, page[1], 'at', now)
  end
  redis.call('PEXPIRE', state, LINGER)
  settle()
end
return holds
