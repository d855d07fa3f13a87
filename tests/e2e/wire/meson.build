test('wire', executable('test-wire',
    'peer/mpa.c', 'peer/rdmap.c', 'peer/socket.c', 'exchanges.c', 'link.c', 'rig.c',
    'test_bursts.c', 'test_close.c', 'test_framing.c', 'test_loss.c', 'test_messages.c', 'test_peer.c',
    'test_stalling.c', 'test_startup.c', 'test_terminate.c', 'test_tshark.c',
    dependencies: [base, harness_verbs]), kwargs: e2e_test)
