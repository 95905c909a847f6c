package output

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// NewLogger returns a logger of plain lines, for a command that soon ends. An
// attribute called fix, and any whose value has several lines, follows the line.
func NewLogger(to io.Writer) *slog.Logger {
	return slog.New(&lineHandler{to: to, mutex: new(sync.Mutex)})
}

// NewTimedLogger is NewLogger with the time, in UTC, in front of each line.
func NewTimedLogger(to io.Writer, least slog.Level) *slog.Logger {
	return slog.New(&lineHandler{to: to, mutex: new(sync.Mutex), timeLayout: time.RFC3339 + " ", least: least})
}

type lineHandler struct {
	to         io.Writer
	mutex      *sync.Mutex
	timeLayout string
	least      slog.Level
	group      string      // the prefix of keys from here on
	attrs      []slog.Attr // flattened
}

func (h *lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.least
}

func (h *lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	next := *h
	next.attrs = flatten(slices.Clip(h.attrs), h.group, attrs...)
	return &next
}

func (h *lineHandler) WithGroup(name string) slog.Handler {
	next := *h
	next.group += name + "."
	return &next
}

func flatten(to []slog.Attr, group string, attrs ...slog.Attr) []slog.Attr {
	for _, attr := range attrs {
		switch value := attr.Value.Resolve(); {
		case value.Kind() == slog.KindGroup:
			to = flatten(to, strings.TrimPrefix(group+attr.Key+".", "."), value.Group()...)
		case attr.Key != "":
			to = append(to, slog.Attr{Key: group + attr.Key, Value: value})
		}
	}
	return to
}

func (h *lineHandler) Handle(_ context.Context, r slog.Record) error {
	attrs := slices.Clip(h.attrs)
	r.Attrs(func(attr slog.Attr) bool {
		attrs = flatten(attrs, h.group, attr)
		return true
	})
	line, below, more := strings.Cut(r.Message, "\n")
	if more {
		below = "\n" + below
	}
	for _, attr := range attrs {
		switch text := attrText(attr.Value); {
		case attr.Key == "fix" && text == "":
		case attr.Key == "fix" || strings.Contains(text, "\n"):
			below += "\n  " + attr.Key + ": " + strings.ReplaceAll(text, "\n", "\n  ")
		case text == "" || strings.ContainsAny(text, ` "=`):
			line += " " + attr.Key + "=" + strconv.Quote(text)
		default:
			line += " " + attr.Key + "=" + text
		}
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	_, err := io.WriteString(h.to, r.Time.UTC().Format(h.timeLayout)+levelPrefix(r.Level)+VisibleLines(line+below)+"\n")
	return err
}

func attrText(v slog.Value) string {
	switch {
	case v.Kind() == slog.KindTime:
		return v.Time().UTC().Format(time.RFC3339Nano)
	case v.Kind() == slog.KindDuration && v.Duration() > time.Millisecond:
		return v.Duration().Round(time.Millisecond).String()
	default:
		return v.String()
	}
}

func levelPrefix(level slog.Level) string {
	switch {
	case level >= slog.LevelError:
		return "error: "
	case level >= slog.LevelWarn:
		return "warning: "
	default:
		return ""
	}
}
