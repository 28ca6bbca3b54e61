# What queries, agents and integrations may touch. Whatever is left out stays open, except that redirects and next
# links never leave a slot's own origin, and no Python slot runs, unless they are listed here.
allowed_functions: all-readonly
allowed_hosts: []
trusted_programs: []
# allowed_sources: [weather]
# allowed_fields: {weather: [observed_at, temp_f]}
# allowed_slots: {weather: [EWR, JFK]}
