-- Goes before every script. KEYS[1] is `PREFIX:moderation`, and the rest is a tenant and a stream.
-- On a cluster it is `PREFIX:moderation:{TENANT}`. No such key may exist: see broker/cluster.py.

local GROUP = 'moderators'
local EVENT = {'id', 'action', 'revision', 'kind', 'at', 'by', 'entry', 'verdict'}
local VALUES = #EVENT + 1 -- For each event. The last holds any other fields, as JSON.
local MAX_COPIED = 2000 -- Names and values in a dead letter. Lua cannot pass on many more.
local NOTICE_MS, NOTICE_BYTES = 3600 * 1000, 16 * 2 ^ 20
local OVERHEAD = 30 -- Bytes that an entry takes beside its values.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local is_tagged = string.sub(KEYS[1], -1) == '}'

local function key(tenant, stream)
  if is_tagged then return KEYS[1] .. ':' .. stream end
  return KEYS[1] .. ':' .. tenant .. ':' .. stream
end

local function field(list, name)
  for i = 1, #list, 2 do
    if list[i] == name then return list[i + 1] end
  end
end

local function failed(reply)
  return type(reply) == 'table' and reply.err
end

local function remove(tenant, entry)
  redis.call('XACK', key(tenant, 'in'), GROUP, entry)
  return redis.call('XDEL', key(tenant, 'in'), entry) == 1
end

local function first_of(command, stream, from, to)
  return redis.call(command, stream, from, to, 'COUNT', 1)[1]
end

local function offset_of(entry)
  return tonumber(entry and field(entry[2], 'offset') or 0) or 0 -- An earlier release wrote none.
end

-- Each entry says how many bytes its stream has had, so two entries give the stream's size.
local offsets = {}

local function append(stream, fields)
  local offset = (offsets[stream] or offset_of(first_of('XREVRANGE', stream, '+', '-'))) + OVERHEAD
  for i = 2, #fields, 2 do offset = offset + #fields[i] end
  offsets[stream] = offset
  fields[#fields + 1] = 'offset'
  fields[#fields + 1] = string.format('%d', offset)
  return redis.call('XADD', stream, '*', 'v', VERSION, unpack(fields))
end

-- Adds the event whose values start at ARGV[first], after any other fields.
local function add_event(stream, first, ...)
  local fields = {...}
  for i, name in ipairs(EVENT) do
    fields[#fields + 1] = name
    fields[#fields + 1] = ARGV[first + i - 1]
  end
  local more = ARGV[first + #EVENT]
  for name, value in pairs(more == '' and {} or cjson.decode(more)) do
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  return append(stream, fields)
end

-- By age, and then by size, which spares the newest `spared`. Says whether any went.
local function trim(stream, ms, max_bytes, spared)
  local gone = redis.call('XTRIM', stream, 'MINID', '~', math.max(0, now - ms))
  for _ = 1, offsets[stream] and 1000 or 0 do
    local length = redis.call('XLEN', stream)
    local size = offsets[stream] - offset_of(first_of('XRANGE', stream, '-', '+'))
    if size <= max_bytes or length <= spared then break end
    local step = math.min(100, length - spared, math.ceil(length * (1 - max_bytes / size)))
    gone = gone + redis.call('XTRIM', stream, 'MAXLEN', length - step)
  end
  return gone > 0
end

-- The output never expires whole, which would take its readers' groups with it.
local function expire(notices)
  trim(notices, NOTICE_MS, NOTICE_BYTES, 1000)
  redis.call('PEXPIRE', notices, NOTICE_MS)
end
