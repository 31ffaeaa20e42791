#!lua flags=allow-oom
-- Ends entries that lead to no event.

for i = 2, #ARGV do remove(ARGV[1], ARGV[i]) end
