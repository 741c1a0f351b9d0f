package client

import (
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/skilld/skilld/fault"
)

// SystemAddress is where root's daemon, or the system's service, listens.
const SystemAddress = "unix://" + systemSocket

const (
	systemSocket = "/run/skilld/" + socketName
	socketName   = "skilld.sock"
	// maxSocketPathBytes is what sockaddr_un holds on macOS. Linux takes four bytes more.
	maxSocketPathBytes = 103
)

// DefaultAddress returns where this user's daemon listens when nothing says
// otherwise. For root, and for the user of the system's service, who owns its
// folder, that is SystemAddress. For anyone else it is a socket under the first of
// these in which no other user could plant one: $XDG_RUNTIME_DIR, /run/user/UID,
// ~/.local/state, and a folder in the temporary folder, which it makes if need be.
func DefaultAddress() (string, error) {
	uid := os.Geteuid()
	info, err := os.Lstat(filepath.Dir(systemSocket))
	ownsSystemFolder := err == nil && isPrivate(info, uid)
	if uid == 0 || ownsSystemFolder {
		return SystemAddress, nil
	}
	return userAddress(uid)
}

func userAddress(uid int) (string, error) {
	sockets := userSockets(uid)
	if len(sockets) == 0 {
		// The error does not matter, since userSockets checks who owns the folder.
		_ = os.Mkdir(temporaryFolder(uid), 0o700)
		sockets = userSockets(uid)
	}
	if len(sockets) == 0 {
		return "", fault.New(fault.InvalidConfig,
			"this user has no private folder for the daemon's socket: set XDG_RUNTIME_DIR to one, or give an address")
	}
	return "unix://" + sockets[0], nil
}

// findSocket returns the socket at which a client should look now.
func findSocket() string {
	if uid := os.Geteuid(); uid != 0 {
		return firstExisting(append(userSockets(uid), systemSocket))
	}
	return systemSocket
}

// socketDialer asks find for the socket at each attempt, because the user's own
// daemon may still be starting while the system's socket is already there. Once
// a daemon has answered it keeps to that one, so that a client never switches daemons.
type socketDialer struct {
	find func() string

	mu        sync.Mutex
	path      string // of the latest attempt
	connected bool
}

func newSocketDialer(find func() string) *socketDialer {
	return &socketDialer{find: find, path: find()}
}

func (d *socketDialer) dial(ctx context.Context, _ string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock() // connecting to a unix socket does not block
	if !d.connected {
		d.path = d.find()
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", d.path)
	d.connected = d.connected || err == nil
	return conn, err
}

func (d *socketDialer) address() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return "unix://" + d.path
}

// firstExisting returns the first path that exists, or else the first of all, for
// the error to name. Every path is tried, because cron and agents' hosts start a
// client without the variables that the daemon had.
func firstExisting(paths []string) string {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return paths[0]
}

// userSockets lists, best first, the paths for a user's socket that no other user controls.
func userSockets(uid int) []string {
	var sockets []string
	for _, parent := range []struct{ base, beneath string }{
		{os.Getenv("XDG_RUNTIME_DIR"), "skilld"},
		{"/run/user/" + strconv.Itoa(uid), "skilld"},
		{os.Getenv("HOME"), ".local/state/skilld"},
	} {
		if info, err := os.Stat(parent.base); err == nil && filepath.IsAbs(parent.base) && isPrivate(info, uid) {
			sockets = append(sockets, filepath.Join(parent.base, parent.beneath, socketName))
		}
	}
	// Anyone may put a link in the temporary folder, so none is followed there.
	if info, err := os.Lstat(temporaryFolder(uid)); err == nil && isPrivate(info, uid) {
		sockets = append(sockets, filepath.Join(temporaryFolder(uid), socketName))
	}
	return slices.DeleteFunc(sockets, func(socket string) bool { return len(socket) > maxSocketPathBytes })
}

func temporaryFolder(uid int) string {
	return filepath.Join(os.TempDir(), "skilld-"+strconv.Itoa(uid))
}

// isPrivate reports whether info is of a folder in which only uid can write.
func isPrivate(info fs.FileInfo, uid int) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.IsDir() && int(stat.Uid) == uid && info.Mode()&0o022 == 0
}

// socketPath returns the path of a unix address, which may be a bare absolute path.
func socketPath(address string) (string, bool) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		path = strings.TrimPrefix(path, "//")
		return path, path != ""
	}
	return address, strings.HasPrefix(address, "/")
}
