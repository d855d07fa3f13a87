subdir('ecosystem')
