-- Goes before every script, after the constants that store.py sets.

local base = KEYS[1]
local leases, workers = base .. ':leases', base .. ':workers'
local LANES = {'interactive', 'bulk'}
local GROUP = 'workers'
local RETURNED = 'returned' -- The consumer that holds what was requeued.
local TOTAL = '*' -- Not a tenant, since tenants are percent-encoded.
local OVERHEAD = 200 -- Bytes that an entry takes beside its body.
local LINGER = 60000 -- Milliseconds that a key outlives its last use.
local SET_ASIDE_MS = 24 * 3600 * 1000

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function lane_and_tenant(stream)
  return string.match(stream, '^(.*):in:([^:]*)$')
end

-- A client's replies. The stream exists for as long as the client is there to read it.
local function inbox(client)
  return base .. ':replies:' .. client
end

local function age(entry)
  return math.max(0, now - string.match(entry, '^%d+'))
end

local function fields(list)
  local found = {}
  for i = 1, #list, 2 do found[list[i]] = list[i + 1] end
  return found
end

local function keep(key, ms)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, ms) end
end

local function is_alive(worker)
  return (tonumber(redis.call('ZSCORE', leases, worker)) or 0) > now
end

local function live_cards()
  local found = {}
  for _, worker in ipairs(redis.call('ZRANGE', leases, now + 1, '+inf', 'BYSCORE')) do
    found[#found + 1] = redis.call('HGET', workers, worker) or ''
  end
  return found
end

-- Runs a command that needs the stream's group, and gives nil if that is missing.
local function in_group(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply or {} end
  if not (string.find(reply.err, 'NOGROUP') or string.find(reply.err, 'no such key')) then
    error(reply)
  end
end

-- Each row is an entry, its holder, how long it has been idle, and its deliveries.
local function pending(stream, ...)
  return in_group('XPENDING', stream, GROUP, ...) or {}
end

local function oldest_wait(stream)
  local group = fields((in_group('XINFO', 'GROUPS', stream) or {})[1] or {})
  local after = '(' .. (group['last-delivered-id'] or '0')
  local first = redis.call('XRANGE', stream, after, '+', 'COUNT', 1)[1]
  return first and age(first[1]) or 0
end

local function wake_workers(lane)
  local key = string.match(lane, '^(.*):') .. ':wake'
  redis.call('XADD', key, 'MAXLEN', 1, '*', 'v', VERSION)
  redis.call('PEXPIRE', key, LINGER)
end

-- The ring orders tenants by the bytes that they were served. A newcomer starts level with the
-- first. While a tenant is in it, no worker with room is asleep, so only a newcomer wakes them.
local function join_ring(lane, tenant)
  local ring = lane .. ':ring'
  local level = redis.call('ZRANGE', ring, 0, 0, 'WITHSCORES')[2] or 0
  if redis.call('ZADD', ring, 'NX', level, tenant) == 1 then wake_workers(lane) end
  keep(ring, math.max(LINGER, redis.call('PTTL', lane .. ':bytes')))
end

-- An entry's deliveries, less one, are the workers that died holding it.
local function hand_back(stream, entry, deliveries)
  local lane, tenant = lane_and_tenant(stream)
  redis.call('XCLAIM', stream, GROUP, RETURNED, 0, entry, 'RETRYCOUNT', deliveries, 'JUSTID')
  if redis.call('RPUSH', lane .. ':returned', tenant .. ' ' .. entry) == 1 then
    wake_workers(lane)
  end
  keep(lane .. ':returned', math.max(LINGER, redis.call('PTTL', stream)))
end

local freed = {}

local function remove(stream, entry, body_size)
  if redis.call('XDEL', stream, entry) == 1 then
    freed[stream] = (freed[stream] or 0) + body_size + OVERHEAD
  end
end

-- Gives back the bytes of what was removed. An empty stream goes, and any error in its count too.
local function settle()
  for stream, size in pairs(freed) do
    local lane, tenant = lane_and_tenant(stream)
    local bytes = lane .. ':bytes'
    local used = tonumber(redis.call('HGET', bytes, tenant))
    if redis.call('XLEN', stream) == 0 then
      size = used
      redis.call('DEL', stream)
      redis.call('HDEL', bytes, tenant)
      redis.call('ZREM', lane .. ':ring', tenant)
    elseif used then
      size = math.min(size, used)
      redis.call('HINCRBY', bytes, tenant, 0 - size)
    end
    if redis.call('HLEN', bytes) <= 1 then
      redis.call('DEL', bytes, lane .. ':returned')
    elseif used then
      redis.call('HINCRBY', bytes, TOTAL, 0 - size)
    end
  end
end
