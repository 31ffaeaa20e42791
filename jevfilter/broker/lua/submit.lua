#!lua
-- Queues a client's items. Gives each one's entry, or the reason that it was refused.

local client, lane_limit = ARGV[1], tonumber(ARGV[2])
local totals, streams, results, refused = {}, {}, {}, 0

local function open(stream)
  local lane, tenant = lane_and_tenant(stream)
  local counts = redis.call('HMGET', lane .. ':bytes', tenant, TOTAL)
  local used = tonumber(counts[1]) or 0
  totals[lane] = totals[lane] or tonumber(counts[2]) or 0
  streams[stream] = {
    lane = lane, tenant = tenant, used = used, added = 0, longest = 0,
    wait = used > 0 and oldest_wait(stream) or 0,
  }
  return streams[stream]
end

for i = 3, #ARGV, 7 do
  local stream, quota, id, ms, timeout, trace, body = unpack(ARGV, i, i + 6)
  local s = streams[stream] or open(stream)
  local size, used, total = #body + OVERHEAD, s.used + s.added, totals[s.lane]
  local refusal
  ms = tonumber(ms)
  if used > 0 and used + size > tonumber(quota) then
    refusal = 'quota'
  elseif total > 0 and total + size > lane_limit then
    refusal = 'full'
  elseif 2 * s.wait > ms then
    refusal = 'slow'
  end
  if refusal then
    refused = refused + 1
  else
    s.added, s.longest, totals[s.lane] = s.added + size, math.max(s.longest, ms), total + size
  end
  results[#results + 1] = refusal or redis.call(
    'XADD', stream, '*', 'v', VERSION, 'client', client, 'id', id, 'deadline', now + ms,
    'timeout', timeout, 'trace', trace, 'body', body
  )
end

for stream, s in pairs(streams) do
  if s.added > 0 then
    local bytes = s.lane .. ':bytes'
    if redis.call('PTTL', stream) == -1 then -- It is new.
      redis.pcall('XGROUP', 'CREATE', stream, GROUP, 0)
    end
    redis.call('HINCRBY', bytes, s.tenant, s.added)
    redis.call('HINCRBY', bytes, TOTAL, s.added)
    keep(stream, s.longest + LINGER)
    keep(bytes, s.longest + LINGER)
    join_ring(s.lane, s.tenant)
  end
end
if redis.call('PEXPIRE', inbox(client), LINGER) == 0 then
  redis.call('XADD', inbox(client), 'MAXLEN', 0, '*', 'v', VERSION)
  redis.call('PEXPIRE', inbox(client), LINGER)
end
if refused > 0 then
  redis.call('INCRBY', base .. ':refused', refused)
  keep(base .. ':refused', LINGER)
end
return results
