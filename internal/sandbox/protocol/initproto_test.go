package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/internal/filetree"
)

func samples() []Message {
	return []Message{
		&Hello{Banner}, &WarmUp{[]string{"bash"}}, &Place{"/workspace"},
		&Entry{filetree.Entry{Path: "a/b", Mode: 0o755, Size: 1 << 40}}, &Sync{}, &Ready{}, &Refused{true, "why"},
		&Start{[]string{"", "\xff"}, []string{"A=b"}, []string{"/bin"}, "/dir", time.Hour, true, false, true, 7, []Link{{"a", "/skills/a"}}, 3, "PEM"},
		&Exit{255, 9, "why", true, false, true, true, 1, 2, 3, []string{"/tmp/a"}}, &Deleted{"a"}, &Skipped{filetree.Skipped{Path: "a", Why: "b", Special: true}},
		&Collected{}, &Done{}, &Lookup{"host"}, &Ports{true, []uint16{1, 65535}}, &Dial{"host", 443},
		&Remove{"a"}, &Inspect{}, &State{[]Process{{7, "sleep 9", "/tmp/log"}}, time.Second, 2, 1}, &Interrupt{3}, &Kill{7}, &Pause{true}, &Read{"/tmp/a", -5, 9},
	}
}

func encode(t testing.TB, message Message) []byte {
	var wire bytes.Buffer
	if err := Send(&wire, message); err != nil {
		t.Fatal(err)
	}
	return wire.Bytes()
}

func TestEveryMessageSurvives(t *testing.T) {
	if len(samples()) != len(emptyMessages()) {
		t.Fatal("a message has no sample")
	}
	for _, want := range samples() {
		if got, err := Receive(bytes.NewReader(encode(t, want)), MaxFromInit); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%#v became %#v, %v", want, got, err)
		}
	}
}

func frame(kind byte, id, count uint32, payload ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{kind}, id), count), payload...)
}

func TestViolationsStopTheMux(t *testing.T) {
	var tooMany []byte
	for id := range uint32(MaxStreams + 1) {
		tooMany = append(tooMany, frame(frameOpen, fixedStreams+id, 0)...)
	}
	for name, wire := range map[string][]byte{
		"unknown kind":     frame(99, streamStdout, 0),
		"unknown stream":   frame(frameData, 99, 0),
		"giant frame":      frame(frameData, streamStdout, 1<<31),
		"past the window":  bytes.Repeat(frame(frameData, streamStdout, maxPayload, make([]byte, maxPayload)...), bulkWindow/maxPayload+1),
		"unearned credit":  frame(frameCredit, streamStdin, 1),
		"data after end":   slices.Concat(frame(frameEndWrite, streamStdout, 0), frame(frameData, streamStdout, 1, 'x')),
		"daemon's own id":  frame(frameOpen, uint32(Daemon)+1, 0),
		"later command":    frame(frameData, renewed+fixedStreams+streamStdout, 0),
		"reopened stream":  frame(frameOpen, streamControl, 0),
		"too many streams": tooMany,
	} {
		mux := NewMux(bytes.NewReader(wire), io.Discard, Daemon)
		if mux.Serve(func(*Stream) {}); !errors.Is(mux.Err(), ErrProtocol) {
			t.Errorf("%s: got %v", name, mux.Err())
		}
	}
}

func TestAnUnreadStreamHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fromInit, toDaemon := io.Pipe()
		fromDaemon, toInit := io.Pipe()
		daemon, init := NewMux(fromInit, toInit, Daemon), NewMux(fromDaemon, toDaemon, Init)
		var workers sync.WaitGroup
		workers.Go(func() { daemon.Serve(nil) })
		workers.Go(func() { init.Serve(nil) })
		written := make(chan struct{})
		workers.Go(func() {
			_, _ = init.Stdout.Write(make([]byte, 3*bulkWindow))
			close(written)
			_, _ = toDaemon.Close(), toInit.Close()
		})
		if synctest.Wait(); daemon.Stdout.unread.size != bulkWindow {
			t.Errorf("%d bytes are buffered", daemon.Stdout.unread.size)
		}
		if err := Send(init.Control, &Done{}); err != nil {
			t.Fatal(err)
		}
		if _, err := Expect[*Done](daemon.Control); err != nil {
			t.Error(err)
		}
		// All that was sent arrives, and a broken stream is not a clean end.
		if n, err := io.Copy(io.Discard, daemon.Stdout); n != 3*bulkWindow || !errors.Is(err, ErrClosed) {
			t.Errorf("read %d bytes, then %v", n, err)
		}
		<-written
		workers.Wait()
	})
}

func FuzzReceive(f *testing.F) {
	for _, message := range samples() {
		f.Add(encode(f, message))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		message, err := Receive(bytes.NewReader(wire), MaxFromInit)
		if err != nil {
			return
		}
		if again, err := Receive(bytes.NewReader(encode(t, message)), MaxFromInit); err != nil || !reflect.DeepEqual(again, message) {
			t.Errorf("%#v became %#v, %v", message, again, err)
		}
	})
}

func FuzzMux(f *testing.F) {
	f.Add(slices.Concat(frame(frameOpen, 4, 0), frame(frameData, 4, 2, 'h', 'i'), frame(frameEndWrite, 4, 0), frame(frameClose, 4, 0)))
	f.Fuzz(func(t *testing.T, wire []byte) {
		mux := NewMux(bytes.NewReader(wire), io.Discard, Daemon)
		streams := []*Stream{mux.Control, mux.Stdin, mux.Stdout, mux.Stderr}
		mux.Serve(func(stream *Stream) {
			if streams = append(streams, stream); stream.id%2 == 0 {
				_ = stream.Close()
			}
		})
		var total int64
		for _, stream := range streams {
			n, _ := io.Copy(io.Discard, stream)
			total += n
		}
		if total > int64(len(wire)) || len(mux.streams) > fixedStreams+MaxStreams {
			t.Errorf("%d bytes and %d streams from %d bytes", total, len(mux.streams), len(wire))
		}
	})
}
