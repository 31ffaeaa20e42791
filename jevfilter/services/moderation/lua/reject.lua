#!lua flags=allow-oom
-- Moves an entry to the dead letters, without passing it through the worker.

local tenant, entry, cause, message = unpack(ARGV)
local found = redis.call('XRANGE', key(tenant, 'in'), entry, entry)[1]

if found then
  local notices, fields = key(tenant, 'notices'), found[2]
  if cause ~= 'erased' then
    redis.call(
      'XADD', key(tenant, 'dead'), '*', 'dead_v', VERSION, 'dead_cause', cause,
      'dead_error', message, unpack(fields, 1, math.min(#fields, MAX_COPIED))
    )
  end
  remove(tenant, entry)
  append(notices, {
    'notice', 'rejected', 'entry', entry,
    'id', string.sub(field(fields, 'id') or '', 1, 1000), 'cause', cause, 'error', message,
  })
  expire(notices)
end
