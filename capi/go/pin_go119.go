//go:build !go1.21

package kiln

// pinner stands in for runtime.Pinner. These releases never move what is on the heap, where keeping it here puts it.
type pinner struct{ kept []any }

func (p *pinner) Pin(pointer any) { p.kept = append(p.kept, pointer) }
func (p *pinner) Unpin()          { p.kept = nil }
