test('reports', executable('test-reports', 'test_reports.c', dependencies: [weft_command, criterion]), suite: 'unit')
