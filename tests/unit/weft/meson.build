test('reports', executable('test_reports', 'test_reports.c', dependencies: [weft_command, criterion]), suite: 'unit')
