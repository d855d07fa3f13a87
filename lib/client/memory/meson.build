client_memory_sources = files('keys.c', 'record.c', 'region.c')
