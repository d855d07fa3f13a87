executable('delay-line', 'delay_line.c', dependencies: base, c_args: strict_args)
