client_links = []
foreach name : ['libibverbs.so', 'librdmacm.so']
    client_links += custom_target(name, output: name, command: ['ln', '-sf', '../libweft.so', '@OUTPUT@'],
        depends: libweft, build_by_default: true)
    install_symlink(name, pointing_to: '../libweft.so', install_dir: get_option('libdir') / 'weft')
endforeach
