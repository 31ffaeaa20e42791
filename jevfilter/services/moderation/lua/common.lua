-- Goes before every script. KEYS[1] is `PREFIX:moderation`, and the rest is a tenant and a stream.

local GROUP = 'moderators'
local EVENT = {'id', 'action', 'revision', 'kind', 'at', 'by', 'entry', 'verdict'}
local MAX_COPIED = 2000 -- Names and values in a dead letter. Lua cannot pass on many more.
local NOTICE_MS = 3600 * 1000

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function key(tenant, stream)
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

-- Adds the event whose values start at ARGV[first], after any other fields.
local function add_event(stream, first, ...)
  local fields = {'v', VERSION, ...}
  for i, name in ipairs(EVENT) do
    fields[#fields + 1] = name
    fields[#fields + 1] = ARGV[first + i - 1]
  end
  redis.call('XADD', stream, '*', unpack(fields))
end

local function trim(stream, ms)
  redis.call('XTRIM', stream, 'MINID', '~', math.max(0, now - ms))
end

-- The output never expires whole, which would take its readers' groups with it.
local function expire(notices)
  trim(notices, NOTICE_MS)
  redis.call('PEXPIRE', notices, NOTICE_MS)
end
