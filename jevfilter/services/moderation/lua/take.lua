#!lua flags=allow-oom
-- Gives a worker entries, in equal shares from the tenants that have some.

local worker, wanted, lease = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local is_idle, max_bytes, max_fields = ARGV[4] == '1', tonumber(ARGV[5]), tonumber(ARGV[6])
local REPLY_BYTES, CHUNK = 4 * 2 ^ 20, 32

local entries, bytes, active = {}, 0, {}

local function give(tenant, entry, deaths)
  local fields, size = entry[2], 0
  for i = 1, #fields do size = size + #fields[i] end
  local count = #fields / 2
  if size > max_bytes or count > max_fields then fields = {} else bytes = bytes + size end
  entries[#entries + 1] = {tenant, entry[1], deaths, size, count, fields}
end

for i = 7, #ARGV do
  local length = redis.pcall('XLEN', key(ARGV[i], 'in')) -- One tenant's key must not fail all.
  if not failed(length) and length > 0 then active[#active + 1] = ARGV[i] end
end

-- What a dead worker held comes first. An entry that may be what killed it is run alone.
for _, tenant in ipairs(lease > 0 and active or {}) do
  local stream = key(tenant, 'in')
  for _, claim in ipairs(redis.pcall('XPENDING', stream, GROUP, 'IDLE', lease, '-', '+', wanted)) do
    local is_suspect = claim[4] >= ALONE
    if #entries >= wanted or bytes >= REPLY_BYTES then return {entries, 'more'} end
    if is_suspect and (#entries > 0 or not is_idle) then return {entries, 'suspect'} end
    local entry = redis.call('XCLAIM', stream, GROUP, worker, lease, claim[1])[1]
    if entry then give(tenant, entry, claim[4]) end
    if entry and is_suspect then return {entries, 'suspect'} end
  end
  for _, other in ipairs(redis.pcall('XINFO', 'CONSUMERS', stream, GROUP)) do
    if field(other, 'pending') == 0 and field(other, 'idle') > 10 * lease then
      redis.call('XGROUP', 'DELCONSUMER', stream, GROUP, field(other, 'name'))
    end
  end
end

local function unread(tenant, count)
  local stream = key(tenant, 'in')
  local command = {'XREADGROUP', 'GROUP', GROUP, worker, 'COUNT', count, 'STREAMS', stream, '>'}
  local found = redis.pcall(unpack(command))
  if failed(found) then
    redis.call('XGROUP', 'CREATE', stream, GROUP, 0) -- From the start, or what waits is lost.
    found = redis.call(unpack(command))
  end
  return found and found[1] and found[1][2] or {}
end

while #active > 0 and #entries < wanted and bytes < REPLY_BYTES do
  local share, still = math.min(CHUNK, math.ceil((wanted - #entries) / #active)), {}
  for _, tenant in ipairs(active) do
    if #entries >= wanted or bytes >= REPLY_BYTES then break end
    local found = unread(tenant, share)
    for _, entry in ipairs(found) do give(tenant, entry, 0) end
    if #found == share then still[#still + 1] = tenant end
  end
  active = still
end
return {entries, ''}
