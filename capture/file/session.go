package file

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/feed"
	"github.com/varve-cdc/varve/capture/file/internal/rows"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

const (
	pollInterval = 250 * time.Millisecond

	// patience is how long an unfinished file holds up the later ones, where
	// sequences decide the order and that of the files only breaks ties.
	patience = 5 * time.Second
)

// session decides which file to read when.
type session struct {
	*Source
	tables capture.Selection
	keys   []string        // of the plain table
	said   map[string]bool // warnings

	start        capture.Start
	writer       *feed.Writer
	ledger       *ledger
	legs         []leg // yet to be replayed
	origins      map[record.Name]string
	waiting      map[string]*wait // by name
	listed       time.Time        // when the files were last listed
	partitions   []format.Field   // of the files that wait to be read
	unsettledFor time.Duration    // how long a run that ends has to wait for a folder of parts
	unsaved      bool             // the ledger has moved, and no change will have it committed
}

// wait is what is known of a file that may not be whole yet.
type wait struct {
	since  time.Time
	stat   uint64
	stable time.Time // since when it has had that stat
	reason error     // why it is unfinished with that stat
	warned bool
}

var errOpen = &rows.Error{
	Unfinished: true, Cause: format.Problem("none, if that program will close it",
		"a program has the file open for writing"),
}

func (s *Source) session(tables capture.Selection) *session {
	session := &session{Source: s, tables: tables, said: map[string]bool{}, waiting: map[string]*wait{}}
	if tables.Keys != nil && !s.enveloped() {
		session.keys = tables.Keys(s.options.Table)
	}
	return session
}

// Tables returns the table of plain events where its columns are declared.
func (s *session) Tables() []*record.Schema {
	if s.options.Reading.Columns == nil || s.enveloped() || s.options.Exports != nil {
		return nil
	}
	table, err := format.NewTable(s.options.Table, Reading{Columns: s.options.Reading.Columns})
	if err != nil {
		return nil // it comes only from an origin, and there is none
	}
	return []*record.Schema{table.Schema()}
}

func (*session) Ack(record.Checkpoint) {}

func (*session) Close() error { return nil }

func (s *session) Run(ctx context.Context, start capture.Start, emit func(record.Chunk) error) error {
	if err := s.restore(start); err != nil {
		return err
	}
	s.writer = feed.New(start, emit)
	if start.Until != nil && s.options.Exports == nil {
		return s.reread(ctx, *start.Until)
	}
	// An export that comes again changes nothing, so it does no harm to read on beyond Until.
	s.start.Once = start.Once || start.Until != nil
	deadline := time.Now().Add(2*s.options.Settle + patience)
	for first := true; ; first = false {
		began := time.Now()
		s.listed = began
		files, err := s.list()
		if err != nil {
			return err
		}
		pause := max(pollInterval, 10*time.Since(began)) // a large folder is listed less often
		if first {
			s.warnOfMissing(files)
		}
		if err := s.round(ctx, files); err != nil {
			return err
		}
		if err := s.save(); err != nil {
			return err
		}
		if s.start.Once {
			if s.unsettledFor <= 0 {
				return nil
			}
			if began.After(deadline) {
				s.options.Logger.Warn("an export is left for the next run, because its parts are still being written")
				return nil
			}
			pause = s.unsettledFor
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (s *session) restore(start capture.Start) (err error) {
	var from record.Checkpoint
	if start.Checkpoint != nil {
		from = *start.Checkpoint
	}
	s.start = start
	s.origins = feed.Origins(start)
	s.ledger, err = loadLedger(s.options.Folder, from.Resume)
	if err == nil {
		s.legs, err = s.findLegs(from.Position)
	}
	if start.MayReread && fault.IsStateLost(err) {
		// The checkpoint still knows the newest files. To read only the others would let old rows replace new ones.
		s.options.Logger.Warn("reading all files again, since the list of those that were read is lost")
		s.unsaved = true
		s.ledger, err = loadLedger(s.options.Folder, "")
	}
	return err
}

func (s *session) warnOfMissing(files []found) {
	if len(files) == 0 {
		s.options.Logger.Warn("no file matches", "path", s.options.Path)
	}
	if name := s.ledger.Reading; name != "" && !slices.ContainsFunc(files, func(f found) bool { return f.name == name }) {
		s.options.Logger.Warn("a file is gone that was only partly read",
			"file", name, "fix", "put it back to have the rest read")
	}
}

// round reads the files that are new or have changed, as far as they are ready.
func (s *session) round(ctx context.Context, files []found) error {
	if len(s.legs) > 0 {
		s.partitions = distinctPartitions(files)
	}
	if err := s.replay(ctx, files); err != nil || len(s.legs) > 0 {
		return err
	}
	pending := slices.DeleteFunc(slices.Clone(files), s.isRead)
	names := map[string]bool{}
	for _, f := range pending {
		names[f.name] = true
	}
	maps.DeleteFunc(s.waiting, func(name string, _ *wait) bool { return !names[name] })
	s.unsettledFor = 0
	if s.options.Exports != nil && len(pending) > 0 {
		return s.readExports(ctx, files)
	}
	s.partitions = distinctPartitions(pending)
	var open writers
	for _, f := range s.begunFirst(pending) {
		switch holdsUp, err := s.try(ctx, &input{session: s, found: f, origins: s.origins}, &open); {
		case err != nil:
			return err
		case holdsUp:
			return nil
		}
	}
	return nil
}

// isRead reports whether a file has been read to its end, and not been touched since.
func (s *session) isRead(f found) bool {
	e := s.ledger.files[nameHash(f)]
	return e.Finished && e.Stat == statHash(f.info)
}

// begunFirst puts a file that is partly read in front, so that a restart gives the order of an undisturbed run.
func (s *session) begunFirst(files []found) []found {
	i := slices.IndexFunc(files, func(f found) bool { return f.name == s.ledger.Reading })
	if i <= 0 {
		return files
	}
	return slices.Concat(files[i:i+1], files[:i], files[i+1:])
}

// try reads a file if it is ready, and otherwise says whether the later ones must wait too.
func (s *session) try(ctx context.Context, in *input, open *writers) (holdsUp bool, err error) {
	f := in.found
	in.file, err = os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		in.done = true
		return false, nil
	} else if err != nil {
		return false, unreadable(f.path, err)
	}
	defer in.file.Close()
	if in.info, err = in.file.Stat(); err != nil {
		return false, unreadable(f.path, err)
	}
	if s.start.Once {
		return s.readNow(ctx, in, open)
	}
	w := s.watch(f.name, statHash(in.info))
	settled := min(s.unsettled(in.info), s.options.Settle-time.Since(w.stable)) <= 0
	if reason := w.reason; settled && reason == nil {
		reason = errOpen
		if !open.has(in.file) {
			reason = in.read(ctx)
			w.reason = reason
		}
		in.done = !isUnfinished(reason)
		if in.done {
			delete(s.waiting, f.name)
			return false, in.located(reason)
		}
		s.warnOnce(w, in.located(reason))
	}
	return s.enveloped() || time.Since(w.since) < s.options.Settle+patience, nil
}

func (s *session) warnOnce(w *wait, reason error) {
	if !w.warned {
		message, fix := fault.Split(reason)
		s.options.Logger.Warn("waiting: "+message, "fix", fix)
	}
	w.warned = true
}

func (s *session) watch(name string, stat uint64) *wait {
	w := s.waiting[name]
	if w == nil {
		w = &wait{since: time.Now()}
		s.waiting[name] = w
	}
	if stat != w.stat {
		w.stat = stat
		w.stable = time.Now()
		w.reason = nil
	}
	return w
}

// readNow is try for a run that ends. It waits for a file to settle only where that
// could make a difference: the file is open, or is cut short, or would not show it if it were.
func (s *session) readNow(ctx context.Context, in *input, open *writers) (holdsUp bool, err error) {
	remaining := s.unsettled(in.info)
	for deadline := time.Now().Add(2*s.options.Settle + patience); ; *open = (writers{}) {
		err = errOpen
		if !open.has(in.file) {
			in.fresh = remaining > 0
			err = in.read(ctx)
		}
		in.done = !isUnfinished(err)
		if in.done {
			return false, in.located(err)
		}
		if late := time.Now().After(deadline); remaining <= 0 || late {
			if !late && !errors.Is(err, errOpen) {
				return false, in.located(err)
			}
			s.options.Logger.Warn("a file is left for the next run, because it is still being written", "file", in.path)
			return s.enveloped(), nil
		}
		if err := sleep(ctx, remaining); err != nil {
			return false, err
		}
		before := statHash(in.info)
		if in.info, err = in.file.Stat(); err != nil {
			return false, unreadable(in.path, err)
		}
		remaining = 0
		if before != statHash(in.info) {
			remaining = max(s.unsettled(in.info), time.Millisecond)
		}
	}
}

// unsettled returns how much longer a file must be left alone, by its own times.
func (s *session) unsettled(info fs.FileInfo) time.Duration {
	return min(s.options.Settle, s.options.Settle-time.Since(changedAt(info)))
}

// save has progress committed that came without a change.
func (s *session) save() error {
	if !s.unsaved {
		return nil
	}
	s.unsaved = false
	resume, err := s.ledger.text()
	if err != nil {
		return err
	}
	return s.writer.Barrier(resume)
}

func isUnfinished(err error) bool {
	e, ok := errors.AsType[*rows.Error](err)
	return ok && e.Unfinished
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
