#!lua flags=allow-oom
-- Lists a model as served, for so many milliseconds. The key is the list, which all models share.

local model, ms = ARGV[1], tonumber(ARGV[2])

redis.call('ZADD', base, now + ms, model)
redis.call('ZREMRANGEBYSCORE', base, '-inf', now)
keep(base, ms + LINGER)
