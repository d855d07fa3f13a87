install_data('weftd.conf', install_dir: get_option('datadir') / 'weft')
install_data('weft.sysusers', rename: 'weft.conf', install_dir: 'lib/sysusers.d')
configure_file(input: 'weftd.service.in', output: 'weftd.service', install_dir: 'lib/systemd/system',
    configuration: {'bindir': get_option('prefix') / get_option('bindir'),
                    'sysconfdir': get_option('prefix') / get_option('sysconfdir')})

completions = get_option('datadir') / 'bash-completion/completions'
install_data('completion.bash', rename: 'weft', install_dir: completions)
foreach program : ['weftd', 'weft-bench']
    install_symlink(program, pointing_to: 'weft', install_dir: completions)
endforeach

if find_program('lowdown', required: false).found()
    foreach page : [
        ['commands.md', 'weft', '1', 'run RDMA programs on Weft, and look after its daemon', 'weft-bench(1), weftd(8)'],
        ['benchmark.md', 'weft-bench', '1', 'measure an RDMA device', 'weft(1), weftd(8)'],
        ['configuration.md', 'weftd', '8', 'an iWARP RDMA device made of software', 'weft(1), weft-bench(1)'],
    ]
        custom_target(input: '../docs' / page[0], output: page[1] + '.' + page[2], capture: true,
            command: [find_program('manual-page'), '@INPUT@', page[1], page[2], page[3], page[4]],
            install: true, install_dir: get_option('mandir') / 'man' + page[2])
    endforeach
endif
