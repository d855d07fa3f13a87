test('base', executable('test-base', 'base_test.c', dependencies: [base, criterion]), suite: 'unit')
