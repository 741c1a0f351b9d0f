package guest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
)

// beginCopy chooses the time for the entries that follow. It lies a little in the past, so that any
// use of a file changes its time of access despite the kernel's coarse clock.
func (f *folder) beginCopy() {
	f.copyTime = filetree.TimeOf(time.Now().Add(-50 * time.Millisecond))
}

func (f *folder) setTimes(entry filetree.Entry) error {
	times := []unix.Timespec{f.copyTime.Timespec(), cmp.Or(entry.Modified, f.copyTime).Timespec()}
	return unix.UtimesNanoAt(f.fd, entry.Path, times, unix.AT_SYMLINK_NOFOLLOW)
}

// noteCompiled reads the source's time from the header of a .pyc file (PEP 552).
func (f *folder) noteCompiled(name string, fd int) {
	if !strings.HasSuffix(name, ".pyc") {
		return
	}
	var second [4]byte
	if n, _ := unix.Pread(fd, second[:], 8); n == len(second) {
		f.compiled[binary.LittleEndian.Uint32(second[:])] = true
	}
}

// finishTimes is called once all entries are in place. Folders get their times only now, since each
// entry that is put in one changes its time.
func (f *folder) finishTimes() error {
	// Python trusts a .pyc that has its source's size and second. A source that
	// came with no time must not get the second that an earlier version had.
	original := f.copyTime
	for f.compiled[uint32(f.copyTime.Std().Unix())] {
		f.copyTime -= filetree.Time(time.Second)
	}
	fresh := f.fresh
	f.fresh = nil
	for _, record := range fresh {
		var err error
		switch {
		case f.placed[record.Path] != record: // a later entry has replaced it
		case record.Kind == filetree.Dir && record.Modified != 0:
			err = f.setTimes(record.Entry)
		case record.Kind == filetree.File && record.Modified == 0 && f.copyTime != original:
			var stat unix.Stat_t
			err = errors.Join(f.setTimes(record.Entry), unix.Fstatat(f.fd, record.Path, &stat, 0))
			record.fingerprint = fingerprintOf(&stat)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) { // a session's process may have removed it
			return err
		}
	}
	return nil
}

// timeChanged reports whether the script changed a time that the caller gave. A
// folder's time only follows what is in it, and is no change of its own.
func (p *placed) timeChanged(now filetree.Entry) bool {
	return p.Kind != filetree.Dir && p.Modified != 0 && p.Modified != now.Modified
}
