package sandbox

import (
	"context"
	"maps"
	"sync/atomic"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// Session is a container that serves one caller's jobs in turn, and keeps what they leave running.
// Between jobs it is parked in the pool. The methods in requests.go may be called at any time, and
// the others by one goroutine at a time.
type Session struct {
	pool  *Pool
	conn  *initConn
	relay *relay
	warm  bool
	// transfers counts the connections and reads in progress.
	transfers atomic.Int32

	commands int64
	files    mirror
	// skills has each skill's files by its folder, and lastSkill is the one that was placed last.
	skills    map[string]filetree.Manifest
	lastSkill skillVersion
	// streamed has the bytes of each set of dependencies that came over the stream.
	streamed map[filetree.Hash]int64
}

// KeepForSession ends the reservation, and returns its container. The caller must Close that.
func (r *Reservation) KeepForSession(ctx context.Context) (*Session, error) {
	if err := r.claim(ctx, nil); err != nil {
		return nil, err
	}
	r.conn.kept.Store(true)
	s := &Session{
		pool: r.pool, conn: r.conn, warm: r.warm, relay: startRelay(context.Background(), r.conn, Job{}),
		files: mirror{dir: protocol.SessionDir}, skills: map[string]filetree.Manifest{}, streamed: map[filetree.Hash]int64{},
	}
	r.pool.workers.Go(func() {
		<-s.Ended()
		s.relay.stop()
	})
	return s, nil
}

// Spec returns what the container was started as.
func (s *Session) Spec() Spec { return s.conn.spec }

// Ended is closed once the container is gone, for whatever cause.
func (s *Session) Ended() <-chan struct{} { return s.conn.mux.Done() }

// Alive reports whether the container is still there.
func (s *Session) Alive() bool { return s.conn.alive() }

// Park gives the container to the pool until Unpark. The pool may remove it, unless it is pinned.
func (s *Session) Park(pinned bool) {
	bytes := bytesInMemory(s.conn.workspace.held) + bytesInMemory(s.files.held) + s.streamedBytes()
	for _, skill := range s.skills {
		bytes += bytesInMemory(skill)
	}
	s.pool.park(s.conn, bytes, pinned)
}

// Unpark takes the container back, and reports whether it can serve a command. If not, it is closed.
func (s *Session) Unpark() bool {
	if s.pool.unpark(s.conn) && s.Alive() {
		return true
	}
	s.Close()
	return false
}

// Close removes the container, parked or not.
func (s *Session) Close() {
	s.conn.close()
	s.pool.unpark(s.conn)
	s.pool.release(s.conn)
}

func (s *Session) streamedBytes() (total int64) {
	for bytes := range maps.Values(s.streamed) {
		total += bytes
	}
	return total
}

// CostToStream returns the bytes that a command with these dependencies would have to be sent, and
// whether the container has room for them.
func (s *Session) CostToStream(ctx context.Context, dependencies *Dependencies) (bytes int64, fits bool, err error) {
	if _, has := s.streamed[dependencies.Digest]; has {
		return 0, true, nil
	}
	tree, release, err := dependencies.Tree(ctx)
	if err != nil {
		return 0, false, err
	}
	defer release()
	bytes = bytesInMemory(tree.Manifest)
	return bytes, s.streamedBytes()+bytes <= s.conn.spec.Disk*9/10, nil
}

// Committed records that the workspace and the session's files, as the last command left them, are
// now stored as these manifests. A nil one was not stored, so the next command undoes its changes.
func (s *Session) Committed(workspace, files *filetree.Manifest) {
	if workspace != nil {
		s.conn.workspace.reset(*workspace)
	}
	if files != nil {
		s.files.reset(*files)
	}
}
