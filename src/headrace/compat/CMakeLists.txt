add_subdirectory(coordination)
add_subdirectory(tf_data/importer)
add_subdirectory(tf_data/gateway)
