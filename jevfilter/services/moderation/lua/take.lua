#!lua flags=allow-oom
-- Gives a worker entries, in equal shares from some tenants, and their subscribers' requests.
--
-- A long entry for which the worker has no room is parked: it passes to a consumer that stands for
-- its size, from which any worker takes it later. So the short ones behind it go first.

local worker, wanted, long_wanted = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local lease, is_idle = tonumber(ARGV[4]), ARGV[5] == '1'
local max_bytes, max_fields = tonumber(ARGV[6]), tonumber(ARGV[7])
local LONG = {tonumber(ARGV[8]), tonumber(ARGV[9])}
local PARKED = {'parked-long', 'parked-very-long'}
local REPLY_BYTES, CHUNK = tonumber(ARGV[10]), 32

local entries, bytes, active, empty, requests, room = {}, 0, {}, {}, {}, {}

local function reply(word)
  return {entries, word, empty, requests, tonumber(ARGV[3]) - long_wanted}
end

local function size_of(entry)
  local fields, size = entry[2], 0
  for i = 1, #fields do size = size + #fields[i] end
  return size
end

local function give(tenant, entry, deaths, size)
  local fields, count = entry[2], #entry[2] / 2
  if size > max_bytes or count > max_fields then fields = {} else bytes = bytes + size end
  entries[#entries + 1] = {tenant, entry[1], deaths, size, count, fields}
end

for i = 11, #ARGV, 3 do
  local tenant = ARGV[i]
  local length = redis.pcall('XLEN', key(tenant, 'in')) -- One tenant's key must not fail all.
  if not failed(length) and length > 0 then
    active[#active + 1], room[tenant] = tenant, {tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2])}
  else
    empty[#empty + 1] = tenant
  end
  if redis.call('EXISTS', key(tenant, 'requests')) == 1 then
    for _, asked in ipairs(redis.pcall('XRANGE', key(tenant, 'requests'), '-', '+', 'COUNT', 100)) do
      local name, after = field(asked[2], 'request') or '', field(asked[2], 'after') or ''
      requests[#requests + 1] = {tenant, string.sub(name, 1, 100), string.sub(after, 1, 3000)}
    end
    redis.call('DEL', key(tenant, 'requests'))
  end
end

-- What a dead worker held comes first. An entry that may be what killed it is run alone.
for _, tenant in ipairs(lease > 0 and active or {}) do
  local stream = key(tenant, 'in')
  for _, other in ipairs(redis.pcall('XINFO', 'CONSUMERS', stream, GROUP)) do
    local name = field(other, 'name')
    if field(other, 'pending') == 0 then
      if field(other, 'idle') > 10 * lease then
        redis.call('XGROUP', 'DELCONSUMER', stream, GROUP, name)
      end
    elseif name ~= PARKED[1] and name ~= PARKED[2] then
      local claims = redis.call('XPENDING', stream, GROUP, 'IDLE', lease, '-', '+', wanted + 1, name)
      for _, claim in ipairs(claims) do
        local is_suspect = claim[4] >= ALONE
        if #entries >= wanted or bytes >= REPLY_BYTES then return reply('more') end
        if is_suspect and (#entries > 0 or not is_idle) then return reply('suspect') end
        local entry = redis.call('XCLAIM', stream, GROUP, worker, lease, claim[1])[1]
        if entry then give(tenant, entry, claim[4], size_of(entry)) end
        if entry and is_suspect then return reply('suspect') end
      end
    end
  end
end

local function has_room(tenant, class)
  return long_wanted > 0 and room[tenant][class] > 0 and bytes < REPLY_BYTES
end

local function give_long(tenant, class, entry, size)
  long_wanted, room[tenant][class], wanted = long_wanted - 1, room[tenant][class] - 1, wanted + 1
  give(tenant, entry, 0, size)
end

for _, tenant in ipairs(active) do
  local stream = key(tenant, 'in')
  for class, parked in ipairs(PARKED) do
    while has_room(tenant, class) do
      local claim = redis.pcall('XPENDING', stream, GROUP, '-', '+', 1, parked)[1]
      if not claim then break end
      local entry = redis.call('XCLAIM', stream, GROUP, worker, 0, claim[1], 'RETRYCOUNT', 1)[1]
      if entry then give_long(tenant, class, entry, size_of(entry)) end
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

local function place(tenant, entry)
  local size = size_of(entry)
  if size < LONG[1] or size > max_bytes then return give(tenant, entry, 0, size) end
  local class = size < LONG[2] and 1 or 2
  if has_room(tenant, class) then return give_long(tenant, class, entry, size) end
  bytes = bytes + size
  redis.call('XCLAIM', key(tenant, 'in'), GROUP, PARKED[class], 0, entry[1], 'RETRYCOUNT', 0, 'JUSTID')
end

while #active > 0 and #entries < wanted and bytes < REPLY_BYTES do
  local share, still = math.min(CHUNK, math.ceil((wanted - #entries) / #active)), {}
  for _, tenant in ipairs(active) do
    if #entries >= wanted or bytes >= REPLY_BYTES then break end
    local found = unread(tenant, share)
    for _, entry in ipairs(found) do place(tenant, entry) end
    if #found == share then still[#still + 1] = tenant end
  end
  active = still
end
return reply(bytes >= REPLY_BYTES and 'more' or '')
