package guest

import (
	"bytes"
	"io"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/initproto"
)

// rehearsalLimit bounds a rehearsal in an image whose interpreter hangs.
const rehearsalLimit = 5 * time.Second

// rehearse goes through a run's motions, and leaves no trace. That pages in the
// interpreter, and the init's own code and memory. Nothing depends on its success.
func (g *guest) rehearse(argv []string) {
	rehearseFiles()
	start := &initproto.Start{Argv: argv, Timeout: rehearsalLimit}
	exit, outputSent := g.execute(start, stdio{out: io.Discard, err: io.Discard})
	<-outputSent
	rehearseMessages(&initproto.Place{}, &initproto.Entry{Entry: filetree.Entry{Path: "a"}}, start, &exit, &initproto.Done{})
	touchHeap()
}

// touchHeap has the kernel map the pages that the runtime will hand out next,
// about twice as many as a small run takes. It changes no byte of them.
func touchHeap() {
	const ahead = 192 << 10
	newest = make([]byte, 8<<10)
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(unsafe.Pointer(&newest[0])), ahead, unix.MADV_POPULATE_WRITE)
}

// newest is a variable so that its bytes are on the heap.
var newest []byte

func rehearseFiles() {
	stage, err := makeFolder(initproto.TempDir + "/rehearsal")
	if err != nil {
		return
	}
	defer os.RemoveAll(stage.root)
	defer unix.Close(stage.fd)
	_ = stage.put(filetree.Entry{Path: "a/b", Size: 1}, strings.NewReader("c"))
	_ = stage.sendChanges(io.Discard, 0)
}

func rehearseMessages(messages ...initproto.Message) {
	var stream bytes.Buffer
	for _, message := range messages {
		_ = initproto.Send(&stream, message)
		_, _ = initproto.Receive(&stream, initproto.MaxFromDaemon)
	}
}
