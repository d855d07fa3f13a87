test('base', executable('test-base', 'test_base.c', dependencies: [base, criterion]), suite: 'unit')
