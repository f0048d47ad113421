terraform import haproxy_traces.this traces
