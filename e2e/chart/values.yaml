greeting: hello
storageClass: ""
