package localdir

// watcher reports nothing on macOS, where kqueue would hold every file open.
type watcher struct{}

func newWatcher() *watcher                           { return nil }
func (*watcher) add(string, string)                  {}
func (*watcher) changes() (paths []string, all bool) { return nil, false }
func (*watcher) close()                              {}
