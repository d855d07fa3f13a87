test_ports = executable('test-ports',
    'test_companion.c', 'test_opening.c', 'test_outage.c', 'test_traffic.c', 'wires.c',
    dependencies: [base, harness])
test('ports', test_ports, kwargs: e2e_test + {'depends': e2e_depends + [weft_bench]})
