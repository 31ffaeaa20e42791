#!lua flags=allow-oom
-- Empties the cache, whose keys do not say whose they are, and drops what a tenant had set aside.

redis.call('UNLINK', base .. ':cache:young', base .. ':cache:old')
for _, entry in ipairs(redis.call('XRANGE', base .. ':aside', '-', '+')) do
  local _, tenant = lane_and_tenant(fields(entry[2]).stream or '')
  if tenant == ARGV[1] then redis.call('XDEL', base .. ':aside', entry[1]) end
end
