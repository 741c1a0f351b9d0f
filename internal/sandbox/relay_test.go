package sandbox

import "testing"

func TestEveryNetworkOfARelayIsDone(t *testing.T) {
	done := make(chan struct{}, 3)
	job := Job{Network: struct{ Network }{}, NetworkDone: func() { done <- struct{}{} }}
	r := startRelay(t.Context(), &initConn{}, job)
	r.use(job)
	r.stop()
	r.use(job)
	if len(done) != 3 {
		t.Errorf("%d of 3 are done", len(done))
	}
}
