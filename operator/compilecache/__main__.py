from compilecache.cli.main import console

console()
